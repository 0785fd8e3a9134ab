"""The outbox: a message is a row of the user's own transaction, and is sent after the commit."""

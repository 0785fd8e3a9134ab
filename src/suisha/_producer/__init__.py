"""From a call to a message that the broker has confirmed."""

"""The program under test: its app, its producers and its operator."""

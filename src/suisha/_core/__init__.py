"""What every other layer shares: errors, plain data, time and the I/O thread."""

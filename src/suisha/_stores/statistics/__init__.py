"""What workers count: runs by queue, figures by job name, and kinds of error."""

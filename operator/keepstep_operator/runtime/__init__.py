"""Everything with I/O: watches, the queue, and carrying out decisions."""

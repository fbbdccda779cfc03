"""Text to pretrain on, and math problems with a checkable answer."""

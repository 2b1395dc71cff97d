"""ATen's operators in terms of a program's."""

"""What RL changes, whether reflection corrects mistakes, and how skills combine."""

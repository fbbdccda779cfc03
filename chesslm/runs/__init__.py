"""What every command shares: settings, output folders, logging and signals."""

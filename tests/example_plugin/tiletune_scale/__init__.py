"""An example plug-in for tiletune."""

"""The mathematics: designs, losses, penalties and the problem they make. Traceable throughout."""

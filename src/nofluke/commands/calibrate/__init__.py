"""`nofluke calibrate`: hold a judge, or several, against labels."""

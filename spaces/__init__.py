"""What may be tried: parameters, rules, targets and operations. No device and no database."""

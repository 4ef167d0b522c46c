"""What users were shown: the counts of experiments, and the items that give way."""

"""What users call: models, sessions and operators, with inspection, verification and porting."""

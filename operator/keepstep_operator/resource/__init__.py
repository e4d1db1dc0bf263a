"""The TrainingJob resource as typed models, from which the CRD is generated."""

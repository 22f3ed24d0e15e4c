"""`rondel.torch.export`. docs/architecture.md says how its files fit together."""

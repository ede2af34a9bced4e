"""The LightningDataModule, its scenarios and public data sets, and the batches that it serves."""

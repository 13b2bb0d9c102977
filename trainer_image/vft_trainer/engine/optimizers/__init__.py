"""The optimizers. Each steps flat fp32 masters, which under ZeRO are a rank's shard of the weights."""

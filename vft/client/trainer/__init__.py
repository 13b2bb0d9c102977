"""The functions that open models on this machine. Only this package of `vft` imports the trainer.

Each function first checks what it can without torch, and then imports its command. While it runs it may
change the process's environment and working directory, so only one thread may be in them at a time.
"""

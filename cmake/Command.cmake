# cli/: the ckpt command.

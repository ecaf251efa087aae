"""Converts a checkpoint to the names, config and tokenizer that transformers expects."""

"""The layouts of distributed training checkpoints: DCP, FSDP's rank files and DeepSpeed ZeRO.

Each layout describes where the slices of the model's tensors are stored. `assembly` makes a checkpoint of them.
"""

"""The features that affect memory and are not modelled, and which way each makes the real run differ from the plan."""

from typing import NamedTuple

from weighbridge.engine.api.results.training_config import Direction


class Effect(NamedTuple):
    direction: Direction
    words: str


def _less(cause: str) -> Effect:
    return Effect("less", f"Needs less memory: {cause}.")


def _more(cause: str) -> Effect:
    return Effect("more", f"Needs more memory: {cause}.")


def _either(cause: str) -> Effect:
    return Effect("either", f"May need more or less memory: {cause}.")


ACTIVATION_OFFLOADING = _less("saved activations wait in the host's memory")
AUTOMATIC_BATCH = _less("Trainer lowers the batch size when memory runs out")
CHUNKED_LOSS = _less("the loss is computed without holding all the logits")
EIGHT_BIT_BASE = _less("the base model is in 8 bits, and was planned unquantised")
FUSED_KERNELS = _less("fused kernels keep fewer activations")
LOW_RANK_OPTIMIZER = _less("the optimizer keeps less state than AdamW")
NO_REFERENCE_PASS = _less("the reference model does not run during training")
SIXTEEN_BIT_ADAPTER = _less("the adapter stays in 16 bits, and was planned in float32")
SOME_LAYERS = _less("only some of the layers are trained")
SPLIT_ACROSS_GPUS = _less("each sequence or layer is split across the GPUs")
TARGET_PATTERN = _less("the pattern was planned as all the linear layers")
UNSLOTH = _less("Unsloth fuses kernels and offloads activations")
WEIGHT_OFFLOADING = _less("weights wait in the host's memory")

DORA = _more("DoRA builds each adapted weight in full, and keeps more activations")
EXTRA_LAYERS = _more("layers are added to the model")
EXTRA_TRAINED = _more("these weights are trained too, with gradients and optimizer state")
FLATTENED_MASK = _more("without FlashAttention, the whole batch is one sequence with one large mask")
FLOAT32_EMBEDDINGS = _more("Axolotl trains the embeddings and the norms in float32 with this attention")
FLOAT32_PARTS = _more("some weights and their activations are in float32")
FULL_LOGITS = _more("this loss holds the logits of every token, which the planned one does not")
GENERATION = _more("generating text keeps a key-value cache")
KEPT_LOGITS = _more("evaluation keeps predictions on the GPU")
LONGER_EVALUATION = _more("evaluation has longer sequences than were planned")
LONGER_PADDING = _more("batches are padded past their longest sequence")
PARTIAL_CHECKPOINTING = _more("some activations are kept in spite of checkpointing")
PARTIAL_SHARDING = _more("the weights are not sharded across all the GPUs throughout the step")
SECOND_MODEL = _more("a second model is loaded")

COMPILATION = _either("compiled code allocates differently")
DEEPSPEED = _either("DeepSpeed shards or offloads the training state, but adds float32 copies and buffers")
GROUPED_BATCHES = _either("batches of one length get no attention mask, and so may run another attention kernel")
OTHER_ADAPTER = _either("this kind of adapter was planned as LoRA")
OTHER_ALLOCATOR = _either("of the allocator's settings, only expandable segments are planned for")
OTHER_ATTENTION = _either("this attention was planned as torch's own")
OTHER_OPTIMIZER = _either("this optimizer was planned as fused AdamW")
OTHER_QUANTISATION = _either("only bitsandbytes' 4-bit format is planned for")
OTHER_RANKS = _either("every module was planned with the same rank")
OTHER_STAGE = _either("this kind of training was planned as fine-tuning, with no reference model or generation")
PLUGIN = _either("a plugin can change the model or the trainer")
SAVED_ADAPTER = _either("the saved adapter has its own rank and targets")

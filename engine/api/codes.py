"""The registry of finding codes. A released code keeps its spelling, and docs/findings.md lists them all."""

from enum import Flag, StrEnum, auto
from typing import Self


class Trait(Flag):
    """A property that several finding codes share, such as being fixable by `repair`.

    Other modules test for a trait rather than for particular codes, so a new code only has to be declared here.
    """

    NON_FINITE = auto()
    """Tensors hold NaN or Inf."""
    DAMAGED_DOWNLOAD = auto()
    """A fresh download of the file is likely to be healthy."""
    UNREADABLE_FILE = auto()
    """The file could not be read at all, so no other finding reports what is missing from it."""
    INCONSISTENT_SHAPES = auto()
    """The tensors' shapes contradict each other, so comparing them with a config would only repeat that."""
    RESIZED_VOCABULARY = auto()
    """The adapter has more or fewer tokens than its base model. Resizing the base model fixes that."""
    FIXED_BY_REPAIR = auto()
    """`repair` can fix the fault, in some cases only with an option or with the base model."""
    FIXED_BY_CONSOLIDATE = auto()
    """The fault does not carry over into the output of `consolidate`, which writes its own index and config."""
    FIXED_BY_MERGE = auto()
    """The fault does not carry over into a merged model, which has the adapter's tokenizer and float32 sums."""
    BLOCKS_MERGE = auto()
    """The finding is an error for `merge`, whatever its severity elsewhere."""
    BLOCKS_SERVING = auto()
    """The finding is an error for every serving runtime except PEFT."""
    MAY_NEED_ALPHA = auto()
    """Fixing the fault may need the `lora_alpha` that the adapter was trained with."""
    NEEDS_INITIAL_ADAPTER = auto()
    """Fixing the fault needs the adapter as it was saved before training."""
    NORMAL_EARLY_IN_A_RUN = auto()
    """A run's first checkpoints may have this finding without anything being wrong."""
    REMEDY_IS_A_COMMAND = auto()
    """The remedy is a command line that includes the adapter's path."""
    RAN_OUT_OF_MEMORY = auto()
    """The user's run ran out of memory, and the code says why."""
    ENGINE_UNREACHABLE = auto()
    """No job can run until the engine is reconnected or another is chosen."""


class Code(StrEnum):
    """A finding's code. Each member is a string, as it appears in JSON, and has `traits`."""

    traits: Trait

    def __new__(cls, spelling: str, *traits: Trait) -> Self:
        member = str.__new__(cls, spelling)
        member._value_ = spelling
        member.traits = Trait(sum(trait.value for trait in traits))
        return member

    # Checkpoints
    CANNOT_OPEN = "cannot-open", Trait.UNREADABLE_FILE
    PART_MISSING = "part-missing", Trait.DAMAGED_DOWNLOAD
    FILE_TRUNCATED = "file-truncated", Trait.DAMAGED_DOWNLOAD
    WRONG_MAGIC = "wrong-magic", Trait.DAMAGED_DOWNLOAD
    LFS_POINTER = "lfs-pointer", Trait.UNREADABLE_FILE
    HTML_PAGE = "html-page"
    WRONG_TENSOR_SIZE = "wrong-tensor-size"
    BAD_HEADER = "bad-header", Trait.DAMAGED_DOWNLOAD
    PARTS_DISAGREE = "parts-disagree", Trait.INCONSISTENT_SHAPES
    BYTE_SPLIT = "byte-split"
    SPLITS_CONCATENATED = "splits-concatenated"
    NOT_LLAMA = "not-llama"
    UNSUPPORTED = "unsupported"
    PAST_LIMIT = "past-limit", Trait.UNREADABLE_FILE
    BAD_JSON = "bad-json", Trait.UNREADABLE_FILE, Trait.FIXED_BY_CONSOLIDATE, Trait.MAY_NEED_ALPHA
    CONFIG_ENCODING = "config-encoding", Trait.FIXED_BY_REPAIR, Trait.FIXED_BY_CONSOLIDATE, Trait.FIXED_BY_MERGE
    BAD_CONFIG = "bad-config", Trait.FIXED_BY_REPAIR
    SHAPE_MISMATCH = "shape-mismatch", Trait.INCONSISTENT_SHAPES, Trait.FIXED_BY_REPAIR
    TENSORS_MISSING = "tensors-missing"
    OUTPUT_LAYER_MISSING = "output-layer-missing"
    TENSORS_UNUSED = "tensors-unused"
    STALE_INDEX = "stale-index", Trait.FIXED_BY_REPAIR, Trait.FIXED_BY_CONSOLIDATE
    STRAY_WEIGHTS = "stray-weights", Trait.FIXED_BY_REPAIR, Trait.FIXED_BY_CONSOLIDATE
    DUPLICATE_TENSOR = "duplicate-tensor"
    NO_TENSORS = "no-tensors"
    NAN_VALUES = "nan-values", Trait.NON_FINITE, Trait.FIXED_BY_REPAIR
    INF_VALUES = "inf-values", Trait.NON_FINITE, Trait.FIXED_BY_REPAIR
    CHECKSUM_MISMATCH = "checksum-mismatch", Trait.DAMAGED_DOWNLOAD
    CHECKSUM_MISSING = "checksum-missing"
    CHECKSUMS_MATCH = "checksums-match"
    CONFIG_MISSING = "config-missing", Trait.FIXED_BY_REPAIR, Trait.MAY_NEED_ALPHA
    WRONG_FILE_NAME = "wrong-file-name", Trait.FIXED_BY_REPAIR
    INDEX_MISSING = "index-missing", Trait.FIXED_BY_REPAIR
    PICKLE_RUNS_CODE = "pickle-runs-code", Trait.FIXED_BY_REPAIR
    LONG_NAME = "long-name"
    OTHER_WEIGHTS = "other-weights"
    COPIES_DIFFER = "copies-differ"
    TRAINING_CHECKPOINT = "training-checkpoint"
    TYPE_UNCHECKED = "type-unchecked"
    CONFIG_UNCHECKED = "config-unchecked"
    NOT_MEASURED = "not-measured"
    DTYPE_KEPT = "dtype-kept"
    TOKENIZER_MISSING = "tokenizer-missing"
    TOKENIZER_ASSUMED = "tokenizer-assumed"
    ZERO_VALUES = "zero-values", Trait.DAMAGED_DOWNLOAD
    NAMES_MISMATCH = "names-mismatch", Trait.FIXED_BY_REPAIR
    LORA_UNMERGED = "lora-unmerged", Trait.FIXED_BY_REPAIR, Trait.MAY_NEED_ALPHA
    ARCHITECTURE_MISMATCH = "architecture-mismatch", Trait.FIXED_BY_REPAIR
    CUSTOM_CODE_MISSING = "custom-code-missing", Trait.FIXED_BY_REPAIR
    LAYERS_PROMISED = "layers-promised", Trait.FIXED_BY_REPAIR
    TYING_MISMATCH = "tying-mismatch", Trait.FIXED_BY_REPAIR
    QUANTISATION_MISMATCH = "quantisation-mismatch", Trait.FIXED_BY_REPAIR
    QUANTISATION_UNDECLARED = "quantisation-undeclared", Trait.FIXED_BY_REPAIR
    SKIP_LIST_MISMATCH = "skip-list-mismatch", Trait.FIXED_BY_REPAIR
    SCALES_MISSING = "scales-missing"
    BAD_SCALES = "bad-scales"
    BAD_METADATA = "bad-metadata"
    VOCABULARY_ONLY = "vocabulary-only"
    ADAPTER_BESIDE_MODEL = "adapter-beside-model", Trait.FIXED_BY_REPAIR, Trait.FIXED_BY_CONSOLIDATE
    STALE_SHARDS = "stale-shards", Trait.FIXED_BY_REPAIR, Trait.FIXED_BY_CONSOLIDATE, Trait.FIXED_BY_MERGE
    CANNOT_RESUME = "cannot-resume"
    CAN_RESUME = "can-resume"

    # Tokenizers
    BAD_TOKENIZER = "bad-tokenizer"
    TOKENIZER_UNCHECKED = "tokenizer-unchecked"
    PROCESSOR_MISSING = "processor-missing"
    TOKENS_PAST_EMBEDDING = "tokens-past-embedding"
    TOKENS_UNTRAINED = "tokens-untrained"
    STOP_TOKEN_MISMATCH = "stop-token-mismatch", Trait.FIXED_BY_REPAIR
    BAD_CHAT_TEMPLATE = "bad-chat-template"

    # Adapters
    UNTRAINED = "untrained", Trait.NORMAL_EARLY_IN_A_RUN
    ZERO_SIZE_TENSORS = "zero-size-tensors"
    FLATTENED_SHARDS = "flattened-shards", Trait.FIXED_BY_REPAIR
    UNPAIRED_FACTOR = "unpaired-factor"
    WRAPPER_PREFIX = "wrapper-prefix", Trait.FIXED_BY_REPAIR
    BAD_ROOT_PREFIX = "bad-root-prefix", Trait.FIXED_BY_REPAIR
    ADAPTER_NAME_IN_KEY = "adapter-name-in-key", Trait.FIXED_BY_REPAIR
    NESTING_MISMATCH = "nesting-mismatch", Trait.FIXED_BY_REPAIR
    RANK_MISMATCH = "rank-mismatch", Trait.FIXED_BY_REPAIR, Trait.MAY_NEED_ALPHA
    UNTARGETED_TENSORS = "untargeted-tensors", Trait.FIXED_BY_REPAIR
    DORA_FLAG_MISMATCH = "dora-flag-mismatch", Trait.FIXED_BY_REPAIR
    BIAS_FLAG_MISMATCH = "bias-flag-mismatch", Trait.FIXED_BY_REPAIR
    SAVED_MODULE_MISSING = "saved-module-missing"
    VECTOR_MISMATCH = "vector-mismatch"
    CONFIG_FIELD_MISSING = "config-field-missing", Trait.FIXED_BY_REPAIR, Trait.MAY_NEED_ALPHA
    BASE_SHAPE_MISMATCH = "base-shape-mismatch"
    BASE_LAYER_COUNT = "base-layer-count"
    MODULE_NOT_IN_BASE = "module-not-in-base"
    VOCAB_GROWN = "vocab-grown", Trait.RESIZED_VOCABULARY, Trait.FIXED_BY_REPAIR
    VOCAB_SHRUNK = "vocab-shrunk", Trait.RESIZED_VOCABULARY, Trait.FIXED_BY_REPAIR
    MERGE_OVERFLOW = "merge-overflow"
    FP16_OVERFLOW = "fp16-overflow", Trait.FIXED_BY_REPAIR, Trait.FIXED_BY_MERGE
    FP16_UNDERFLOW = "fp16-underflow", Trait.FIXED_BY_REPAIR, Trait.FIXED_BY_MERGE
    MERGE_ROUNDED_AWAY = "merge-rounded-away"
    DELTA_HUGE = "delta-huge", Trait.FIXED_BY_REPAIR, Trait.MAY_NEED_ALPHA
    NEEDS_ALTERED_BASE = (
        "needs-altered-base",
        Trait.FIXED_BY_REPAIR,
        Trait.BLOCKS_MERGE,
        Trait.BLOCKS_SERVING,
        Trait.NEEDS_INITIAL_ADAPTER,
    )
    TARGET_WITHOUT_TENSORS = "target-without-tensors", Trait.FIXED_BY_REPAIR
    CONFLICTING_WEIGHT_FILES = "conflicting-weight-files", Trait.FIXED_BY_REPAIR
    TOKENIZER_DIFFERS = "tokenizer-differs", Trait.FIXED_BY_MERGE
    EOS_DIFFERS = "eos-differs", Trait.FIXED_BY_MERGE
    CHAT_TEMPLATE_DIFFERS = "chat-template-differs", Trait.FIXED_BY_MERGE
    CHECKPOINTS_UNSOUND = "checkpoints-unsound"
    TARGET_NOT_IN_BASE = "target-not-in-base", Trait.FIXED_BY_REPAIR
    CONFIG_FIELD_UNKNOWN = "config-field-unknown"
    BASE_NAME_DIFFERS = "base-name-differs"
    BASE_UNCHECKED = "base-unchecked", Trait.BLOCKS_MERGE
    METHOD_UNCHECKED = "method-unchecked"
    MODULES_UNTRAINED = "modules-untrained"
    SPARE_COPIES = "spare-copies", Trait.FIXED_BY_REPAIR
    TRAINING_RUN = "training-run"
    UPDATE_LEAPT = "update-leapt"
    WEIGHTS_BESIDE_ADAPTER = "weights-beside-adapter"
    DEQUANTISED = "dequantised"
    RUNTIME_REFUSES = "runtime-refuses", Trait.FIXED_BY_REPAIR
    RUNTIME_IGNORES = "runtime-ignores", Trait.FIXED_BY_REPAIR
    RUNTIME_UNCONFIRMED = "runtime-unconfirmed"
    RUNTIME_FLAG = "runtime-flag", Trait.REMEDY_IS_A_COMMAND

    # Fit, sweep and score
    DOES_NOT_FIT = "does-not-fit"
    PAST_CONTEXT = "past-context"
    QUANTISATION_IGNORED = "quantisation-ignored"
    HARDLY_PACKED = "hardly-packed"
    PLANNED_FOR_CPU = "planned-for-cpu"
    NO_BFLOAT16 = "no-bfloat16"
    QUADRATIC_ATTENTION = "quadratic-attention"
    OLDER_TRAINER = "older-trainer"
    NOT_MODELLED = "not-modelled"
    DATA_CUT_OFF = "data-cut-off"
    DATA_SKIPPED = "data-skipped"
    ASSUMED_SHAPES = "assumed-shapes"
    SWEEP_CANCELLED = "sweep-cancelled"
    VRAM_SPILLED = "vram-spilled"
    ADAPTER_NO_EFFECT = "adapter-no-effect"
    ADAPTER_MUCH_WORSE = "adapter-much-worse"
    OUTPUT_NOT_FINITE = "output-not-finite"
    TEXT_CUT = "text-cut"
    TEXT_ENCODING = "text-encoding"

    # Explaining a run
    OOM_LONG_BATCH = "oom-long-batch", Trait.RAN_OUT_OF_MEMORY
    OOM_IN_EVALUATION = "oom-in-evaluation", Trait.RAN_OUT_OF_MEMORY
    OOM_LEAK = "oom-leak", Trait.RAN_OUT_OF_MEMORY
    OOM_FRAGMENTATION = "oom-fragmentation", Trait.RAN_OUT_OF_MEMORY
    OOM_OTHER_PROCESS = "oom-other-process", Trait.RAN_OUT_OF_MEMORY
    OOM_NEVER_FITTED = "oom-never-fitted", Trait.RAN_OUT_OF_MEMORY
    OOM_UNEXPLAINED = "oom-unexplained", Trait.RAN_OUT_OF_MEMORY
    MEMORY_GROWING = "memory-growing"
    WOULD_FIT = "would-fit"
    RUN_NOT_FINITE = "run-not-finite"
    RUN_KILLED = "run-killed"
    RUN_FAILED = "run-failed"
    RECORDING_INCOMPLETE = "recording-incomplete"
    TRACE_INCOMPLETE = "trace-incomplete"
    NOTHING_TO_EXPLAIN = "nothing-to-explain"

    # Self-test
    SELFTEST_FAILED = "selftest-failed"
    SELFTEST_SKIPPED = "selftest-skipped"

    # Jobs and engines
    BAD_REQUEST = "bad-request"
    DOWNLOAD_FAILED = "download-failed"
    TARGET_EXISTS = "target-exists"
    TARGET_IS_INPUT = "target-is-input"
    CANNOT_WRITE = "cannot-write"
    OVERFLOW = "overflow"
    VERIFY_FAILED = "verify-failed"
    OUT_OF_MEMORY = "out-of-memory"
    WORKER_DIED = "worker-died"
    ENGINE_RESTARTED = "engine-restarted"
    MISSING_PACKAGE = "missing-package"
    OLD_PACKAGE = "old-package"
    GPU_UNUSED = "gpu-unused"
    ENGINE_UNAVAILABLE = "engine-unavailable", Trait.ENGINE_UNREACHABLE
    CONNECTION_LOST = "connection-lost", Trait.ENGINE_UNREACHABLE
    SETTINGS_DAMAGED = "settings-damaged"
    SYSTEM_ERROR = "system-error"
    INTERNAL_ERROR = "internal-error"

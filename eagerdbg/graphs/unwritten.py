"""Knows the outputs that can be memory which the kernel never wrote."""

from collections.abc import Mapping

# Past `seq_len_max`, the kernel clears only these: the cell states and the results.
_BLOCK_LSTM_CLEARS = (1, 6)


def is_unwritten(op_type: str, attrs: Mapping[str, object], slot: int) -> bool:
    """An attr that is missing has its default."""
    match op_type:
        case "Empty":
            return not attrs.get("init")
        case "Svd":
            return slot > 0 and not attrs.get("compute_uv", True)
        case "SelfAdjointEigV2" | "Eig":
            return slot > 0 and not attrs.get("compute_v", True)
        case "BlockLSTM" | "BlockLSTMV2":
            return slot not in _BLOCK_LSTM_CLEARS
        case "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3":
            return slot >= (3 if attrs.get("is_training", True) else 1)
        case "FusedBatchNormGrad" | "FusedBatchNormGradV2" | "FusedBatchNormGradV3":
            return slot >= 3
        case "CudnnRNN" | "CudnnRNNV2" | "CudnnRNNV3":
            return slot >= (3 if _has_cell_state(attrs) else 2)
        case "CudnnRNNBackprop" | "CudnnRNNBackpropV2" | "CudnnRNNBackpropV3":
            return slot == 2 and not _has_cell_state(attrs)
    return False


def _has_cell_state(attrs: Mapping[str, object]) -> bool:
    return attrs.get("rnn_mode") in (None, "lstm", b"lstm")

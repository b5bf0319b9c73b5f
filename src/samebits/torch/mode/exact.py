"""PyTorch's operations that give the same bytes everywhere as they are, each with the reason.

A name covers its overloads and its in-place form. What such an operation calls is checked in its turn.
"""

_BY_REASON = {
    "Describe a tensor": """
        _assert_async _assert_scalar _assert_tensor_metadata _debug_has_internal_overlap
        _has_compatible_shallow_copy_type _has_same_storage_numel _is_zerotensor _local_scalar_dense
        _shape_as_tensor _version can_cast data dense_dim dim get_device is_complex is_conj is_contiguous
        is_floating_point is_inference is_leaf is_neg is_nonzero is_pinned is_same_size is_set_to is_signed
        item numel output_nr promote_types record_stream requires_grad_ result_type retain_grad retains_grad
        set_data size sparse_dim storage_offset stride sym_constrain_range sym_constrain_range_for_size
        sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride profiler::_record_function_enter
        profiler::_record_function_enter_new profiler::_record_function_exit
        """,
    "View memory": """
        _neg_view _reshape_alias _unsafe_view adjoint alias as_strided atleast_1d atleast_2d atleast_3d
        broadcast_tensors broadcast_to chunk conj detach diagonal dsplit expand expand_as flatten hsplit
        lift_fresh linalg_diagonal mH mT matrix_H meshgrid moveaxis movedim narrow numpy_T permute positive
        ravel real reshape reshape_as resolve_conj resolve_neg select set slice split split_with_sizes squeeze
        swapaxes swapdims t tensor_split transpose unbind unflatten unfold unsafe_chunk unsafe_split
        unsafe_split_with_sizes unsqueeze view view_as vsplit
        """,
    "Allocate or fill": """
        empty empty_like empty_permuted empty_strided eye fill fill_diagonal full full_like new_empty
        new_empty_strided new_full new_ones new_zeros ones ones_like resize resize_as scalar_tensor
        tril_indices triu_indices zero zeros zeros_like
        """,
    "Copy values": """
        _pad_circular _pad_enum _pin_memory _unsafe_index alias_copy as_strided_copy block_diag cartesian_prod
        cat channel_shuffle clone column_stack combinations concat concatenate constant_pad_nd contiguous diag
        diag_embed diagflat diagonal_copy diagonal_scatter dstack embedding expand_copy flip fliplr flipud
        gather hstack im2col index index_fill index_select lift_fresh_copy masked_fill masked_scatter
        masked_select narrow_copy native_channel_shuffle one_hot pad pad_sequence permute_copy pin_memory
        pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat
        repeat_interleave replication_pad1d replication_pad2d replication_pad3d roll rot90 row_stack
        select_copy select_scatter slice_copy slice_scatter split_copy split_with_sizes_copy squeeze_copy
        stack t_copy take take_along_dim tile to transpose_copy tril triu type_as unbind_copy unfold_copy
        unsqueeze_copy view_copy vstack where
        """,
    "Compare or count": """
        _is_all_true _is_any_true all any argwhere count_nonzero eq equal ge greater greater_equal
        gt heaviside isfinite isinf isnan isneginf isposinf isreal le less less_equal logical_and
        logical_not logical_or logical_xor lt nan_to_num ne nonzero nonzero_numpy nonzero_static not_equal
        """,
    "Take the first of equals, and NaN before all": "argmax argmin max.dim max.dim_max min.dim min.dim_min",
    "Work on bits or integers": """
        __and__ __iand__ __ilshift__ __ior__ __irshift__ __ixor__ __lshift__ __or__ __rshift__ __xor__
        bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor gcd lcm
        neg negative sign
        """,
    "Round to a whole number": "ceil fix floor trunc",
}

EXACT: dict[str, str] = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}

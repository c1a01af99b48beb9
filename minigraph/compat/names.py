"""MXNet 1.9.1's names that minigraph keeps elsewhere, and those that it lacks.

A name that really exists is always found before these tables are read.
"""

# For a path under mx, the module under minigraph that has it, and after a colon its name there.
MOVED = {
    "base._as_list": "compat.base_module:_as_list",
    "base.integer_types": "compat.util:integer_types",
    "base.py_str": "compat.util:py_str",
    "base.__version__": "compat.importing:MXNET_VERSION",
    "base.data_dir": "formats.downloads:data_dir",
    "contrib.onnx": "onnx",
    "contrib.text.utils.count_tokens_from_str": "gluon.contrib.data.text:count_tokens_from_str",
    "contrib.text.vocab.Vocabulary": "gluon.contrib.data.text:Vocabulary",
    "image.det": "image",
    "image.detection": "image",
    "image.image": "image",
    "io.io": "train.io",
    "is_np_array": "compat.util:is_np_array",
    "is_np_shape": "compat.util:is_np_shape",
    "kvstore.base": "train.kvstore",
    "kvstore.kvstore": "train.kvstore",
    "model._create_kvstore": "compat.model:_create_kvstore",
    "model._initialize_kvstore": "compat.model:_initialize_kvstore",
    "model._multiple_callbacks": "train.module.base:_call_each",
    "model._update_params": "compat.model:_update_params",
    "model._update_params_on_kvstore": "compat.model:_update_params_on_kvstore",
    "module.base_module": "compat.base_module",
    "module.executor_group": "compat.executor_group",
    "ndarray._DTYPE_MX_TO_NP": "compat.util:TYPES_BY_CODE",
    "ndarray._DTYPE_NP_TO_MX": "compat.util:CODES_BY_TYPE",
    "ndarray.gen_op": "ndarray.op",
    "ndarray.utils": "ndarray",
    "onnx.mx2onnx": "onnx",
    "optimizer.optimizer": "train.optimizer",
    "symbol.gen_op": "symbol.op",
}
# In MXNet, these modules have most of the names of the package that they are in.
LIKE_THEIR_PACKAGE = ("ndarray.ndarray", "symbol.symbol")

# The lists below are names between spaces, in which * stands for any letters.
_IN_BOTH = "np npx numpy numpy_extension register"
_CONTRIB = "rand_zipfian multi_*lamb_update"

# By the module that lacks them. Every name inside one of these is lacking too.
NOT_OFFERED = {
    "": """
        np npx numpy numpy_extension np_symbol
        np_array np_shape set_np_shape use_np use_np_array use_np_shape
        engine error libinfo library misc notebook rtc runtime th torch
    """,
    "autograd": "get_symbol",
    "base": """
        _LIB *Handle check_call c_array c_array_buf c_handle_array c_str c_str_array mx_float
        mx_float_p mx_int mx_uint ctypes2buffer ctypes2numpy_shared build_param_doc
        NotSupportedForSparseNDArray classproperty with_metaclass
    """,
    "contrib": "io quant quantization tensorboard text",
    "executor_manager": "DataParallelExecutorGroup DataParallelExecutorManager",
    "io": "utils",
    "kvstore": "KVStoreBase KVStoreServer kvstore_server",
    "ndarray": f"{_IN_BOTH} imdecode *indexing_* get_oshape_of_gather_nd_op",
    "ndarray.contrib": _CONTRIB,
    "onnx": "import_model import_to_gluon onnx2mx",
    "optimizer": "contrib NDabs",
    "profiler": "set_kvstore_handle",
    "symbol": _IN_BOTH,
    "symbol.contrib": f"{_CONTRIB} cond foreach while_loop *adamw_update",
    "symbol.sparse": "adagrad_update retain",
    "test_utils": """
        checkShapes check_gluon_hybridize_consistency chi_square_check create_2d_tensor
        create_vector effective_dtype gen_buckets_probs_with_ppf get_etol get_identity_mat*
        get_im2rec_path has_tvm_ops is_aarch64_run is_cd_run is_op_runnable locationError mean_check
        new_*matrix*d shuffle_csr_column_indices var_check verify_generator
    """,
    "util": """
        get_cuda_compute_capability np_array np_shape np_ufunc_legal_option reset_np set_module
        set_np set_np_shape use_np use_np_array use_np_shape wrap_np_*_func
    """,
}
# As in MXNet, these are no attributes of their package until they have been imported.
ONLY_BY_IMPORT = ("contrib.amp", "contrib.svrg_optimization")

OPERATORS_NOT_OFFERED = """
    _cv* _imdecode _contrib_RROIAlign _contrib_SparseEmbedding _contrib_hawkesll _onehot_encode
    _crop_assign* _slice_assign* _scatter_* _contrib_boolean_mask _contrib_count_sketch _contrib_fft
    _contrib_ifft _contrib_quadratic *random_pdf_* _sample_unique_zipfian

    ftml_update ftrl_update signsgd_update signum_update *lamb_update* *adamw_update
    *multi_*sgd*_update multi_lars reset_arrays _contrib_group_adagrad_update

    _contrib_*quantize* _contrib_calibrate_entropy _contrib_dgl_* _contrib_edge_id _contrib_getnnz
    _sparse_* _sg_mkldnn_* _np* _cond _foreach _while_loop *_backward* _CachedOp* _CrossDeviceCopy
    _CustomFunction _NDArray _Native _NoGradient _copyto _identity_with_attr_like_rhs _set_value
"""
# The modules that hold operators, and what each leaves off the front of their names.
OPERATOR_PREFIXES = {
    **dict.fromkeys(["", ".op", "._internal", ".sparse"], ""),
    **{".contrib": "_contrib_", ".random": "_random_"},
}
# Of arrays and symbols, beyond the methods that are operators.
MEMBERS_NOT_OFFERED = """
    gradient as_np_ndarray handle get_backend_symbol optimize_for slice_assign slice_assign_scalar
"""

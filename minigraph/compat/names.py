"""MXNet 1.9.1's names that minigraph keeps elsewhere, and those that it lacks.

A name that really exists is always found before these tables are read.
"""

# For a path under mx, the module under minigraph that has it, and after a colon its name there.
MOVED = {
    "base._as_list": "compat.base_module:_as_list",
    "base.integer_types": "compat.util:integer_types",
    "base.py_str": "compat.util:py_str",
    "base.__version__": "compat.importing:MXNET_VERSION",
    "contrib.onnx": "onnx",
    "gluon.SymbolBlock": "gluon:SymbolBlock",
    "gluon.block.SymbolBlock": "gluon:SymbolBlock",
    "gluon.nn.SymbolBlock": "gluon:SymbolBlock",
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
_IN_BOTH = "eye histogram linspace split_v2 linalg np npx numpy numpy_extension register"
_CONTRIB = "cond foreach while_loop rand_zipfian *adamw_update multi_*lamb_update"
_DRAWS = "exponential gamma poisson *negative_binomial multinomial shuffle"

# By the module that lacks them. Every name inside one of these is lacking too.
NOT_OFFERED = {
    "": """
        np npx numpy numpy_extension np_symbol
        np_array np_shape set_np_shape use_np use_np_array use_np_shape
        engine error libinfo library misc notebook registry rtc runtime th torch
    """,
    "base": """
        _LIB *Handle check_call c_array c_array_buf c_handle_array c_str c_str_array mx_float
        mx_float_p mx_int mx_uint ctypes2buffer ctypes2numpy_shared build_param_doc data_dir
        NotSupportedForSparseNDArray classproperty with_metaclass
    """,
    "contrib": "autograd io quant quantization tensorboard text",
    "executor_manager": "DataParallelExecutorGroup DataParallelExecutorManager",
    "gluon": """
        Block Constant DeferredInitializationError HybridBlock Parameter ParameterDict Trainer
        block contrib data loss model_zoo nn parameter rnn trainer utils
    """,
    "initializer": "FusedRNN LSTMBias",
    "io": "utils",
    "kvstore": "KVStoreBase KVStoreServer kvstore_server",
    "module": "BucketingModule bucketing_module",
    "ndarray": f"{_IN_BOTH} imdecode onehot_encode *indexing_* get_oshape_of_gather_nd_op",
    "ndarray.contrib": _CONTRIB,
    "ndarray.random": _DRAWS,
    "onnx": "import_model import_to_gluon onnx2mx",
    "optimizer": "contrib NDabs",
    "profiler": "set_kvstore_handle",
    "random": f"{_DRAWS} *_like",
    "symbol": _IN_BOTH,
    "symbol.contrib": _CONTRIB,
    "symbol.random": f"{_DRAWS} randn",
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

# What `import *` takes from a module that is not offered.
EXPORTED = {
    "": "autograd rnn",
    "autograd": """
        Function backward grad is_recording is_training mark_variables pause predict_mode record
        set_recording set_training train_mode
    """,
    "gluon": f"{NOT_OFFERED['gluon']} SymbolBlock",
    "gluon.data": """
        ArrayDataset BatchSampler DataLoader Dataset RandomSampler RecordFileDataset Sampler
        SequentialSampler SimpleDataset vision
    """,
    "gluon.loss": """
        CTCLoss CosineEmbeddingLoss HingeLoss HuberLoss KLDivLoss L1Loss L2Loss LogisticLoss Loss
        PoissonNLLLoss SigmoidBCELoss SigmoidBinaryCrossEntropyLoss SoftmaxCELoss
        SoftmaxCrossEntropyLoss SquaredHingeLoss TripletLoss
    """,
    "gluon.nn": """
        Activation AvgPool1D AvgPool2D AvgPool3D BatchNorm Block Conv1D Conv1DTranspose Conv2D
        Conv2DTranspose Conv3D Conv3DTranspose Dense Dropout ELU Embedding Flatten GELU
        GlobalAvgPool1D GlobalAvgPool2D GlobalAvgPool3D GlobalMaxPool1D GlobalMaxPool2D
        GlobalMaxPool3D GroupNorm HybridBlock HybridLambda HybridSequential InstanceNorm Lambda
        LayerNorm LeakyReLU MaxPool1D MaxPool2D MaxPool3D PReLU ReflectionPad2D SELU Sequential
        Swish SymbolBlock
    """,
    "gluon.rnn": """
        BidirectionalCell DropoutCell GRU GRUCell HybridRecurrentCell HybridSequentialRNNCell LSTM
        LSTMCell ModifierCell RNN RNNCell RecurrentCell ResidualCell SequentialRNNCell ZoneoutCell
    """,
    "rnn": """
        BaseRNNCell BidirectionalCell BucketSentenceIter DropoutCell FusedRNNCell GRUCell LSTMCell
        ModifierCell RNNCell RNNParams ResidualCell SequentialRNNCell ZoneoutCell do_rnn_checkpoint
        encode_sentences load_rnn_checkpoint save_rnn_checkpoint
    """,
}

OPERATORS_NOT_OFFERED = """
    _cv* _imdecode

    RNN _rnn_param_concat SequenceLast SequenceMask SequenceReverse CTCLoss ctc_loss WarpCTC
    _contrib_CTCLoss _contrib_ctc_loss _contrib_arange_like _contrib_div_sqrt_dim
    _contrib_interleaved_matmul_*

    ROIPooling _contrib_*DeformableConvolution _contrib_*PSROIPooling _contrib_MultiBoxDetection
    _contrib_MultiBoxPrior _contrib_MultiBoxTarget _contrib_MultiProposal _contrib_Proposal
    _contrib_ROIAlign _contrib_RROIAlign _contrib_bipartite_matching _contrib_box_decode
    _contrib_box_encode _contrib_box_iou

    BilinearSampler Correlation GridGenerator GroupNorm IdentityAttachKLSparseReg SVMOutput
    SpatialTransformer col2im im2col moments softmax_cross_entropy _contrib_BatchNormWithReLU
    _contrib_SparseEmbedding _contrib_gradientmultiplier _contrib_hawkesll *_contrib_round_ste
    *_contrib_sign_ste

    argmax_channel batch_take cumsum diag fill_element_0index gather_nd scatter_nd shape_array
    size_array *ravel_multi_index *unravel_index _split_v2* _onehot_encode _crop_assign*
    _slice_assign* _scatter_* _contrib_boolean_mask _contrib_index_array _contrib_index_copy

    erfinv gamma gammaln khatri_rao linalg_* _linalg_* _eye _histogram _linspace _square_sum
    _contrib_allclose _contrib_count_sketch _contrib_fft _contrib_ifft _contrib_quadratic

    *random_exponential *random_gamma *random_*negative_binomial *random_poisson *random_pdf_*
    _random_*_like sample_* _sample_* shuffle _shuffle

    ftml_update ftrl_update signsgd_update signum_update *lamb_update* *adamw_update
    *multi_*sgd*_update multi_lars multi_sum_sq reset_arrays all_finite multi_all_finite
    _contrib_group_adagrad_update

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
    attach_grad backward detach grad gradient as_np_ndarray handle get_backend_symbol optimize_for
    slice_assign slice_assign_scalar split_v2
"""

"""A call of every ATen lowering. Arrays are fed, and all else is stored in the file."""

import numpy as np

from support.onnx_files import normal

X, M, S, C = normal(2, 4, 5, 6), normal(3, 4), normal(2, 3, 3), normal(4)
V, LINE = normal(1, 2, 3, 4, 5), normal(2, 4, 7)
UNIT = np.abs(np.tanh(M)) * 0.9 + 0.05
ODD = np.float32([[1, np.nan, -2, 0], [np.inf, -np.inf, 3, 3], [2, 5, 5, -1]])
N = np.array([[7, -7, 0, 5], [-3, 4, 9, -8], [2, 2, -1, 6]])
D = np.array([2, -3, 4, -1])
B, GRID = M > 0, normal(2, 3, 4, 2) * 0.8
ROWS, COLUMNS = np.array([[1, 0], [0, -1]]), np.array([3, 2])
PICKS = np.array([[0, 3], [2, 1], [1, 0]])
BAGS = normal(7, 3), np.array([1, 2, 6, 2, 0]), np.array([0, 2, 2])
# dtype, layout, device, pin_memory
FLOAT64, USUAL = (7, 0, "cpu", False), (None, None, "cpu", False)


def each(names, *arguments):
    return [(name, *arguments) for name in names.split()]


def weights(gates, layers=1, directions=1, units=3):
    inputs = [4, *[units * directions] * (layers - 1)]
    shapes = [(size, units, None, None) for size in inputs for _ in range(directions)]
    flat = [(gates * units, *[width] * bool(width)) for shape in shapes for width in shape]
    return [np.roll(normal(*shape), index) * 0.5 for index, shape in enumerate(flat)]


ELEMENTWISE = [
    *each("add sub rsub", M, N, 2),
    *each("add mul", B, ~B),
    *each("add mul div pow remainder", np.abs(N), 1.5),
    *each("mul div floor_divide remainder fmod maximum minimum atan2", N, D),
    *each("floor_divide remainder fmod", M * 5, C),
    *(("div", a, D, mode) for a in (N, M * 9) for mode in ("trunc", "floor")),
    *each("eq ne lt le gt ge", N, 2.0),
    *each("logical_and logical_or logical_xor", B, N),
    *each("bitwise_and bitwise_or bitwise_xor", N, D),
    ("__and__", B, N > 0),
    ("bitwise_xor", N.astype(np.int8), D.astype(np.int8)),
    *each("bitwise_not logical_not", B),
    ("bitwise_not", np.uint8([0, 3])),
    *each("exp log sqrt reciprocal erf sigmoid sin cos tan asin acos atan sinh cosh tanh asinh atanh", UNIT),
    *each("rsqrt log2 log10 exp2 log1p expm1 erfinv lgamma digamma logit", UNIT),
    ("acosh", np.abs(N) + 1),
    *each("isnan isinf isfinite sign nan_to_num", ODD),
    *each("abs neg square floor ceil trunc frac round", M * 3),
    ("clamp", M, -0.5, None),
    ("clamp", N, C, C + 2),
    *each("clamp_min clamp_max", N, 1),
    *each("addcmul addcdiv", M, C, UNIT, 0.5),
    *each("hypot logaddexp isclose", M, M[0]),
    ("xlogy", N, UNIT),
    *each("deg2rad rad2deg", N),
    *each("erfc special_ndtr sinc", np.round(M * 4) / 2),
    *each("isposinf isneginf", ODD),
    ("atan2", np.float32([[0], [-0.0], [np.inf], [-np.inf]]), np.float32([0, -0.0, -1, np.inf, -np.inf])),
    *each("fmax fmin", ODD, ODD[::-1].copy()),
    *each("heaviside copysign", M * (N > 0), -np.round(M)),
    ("isin", N, D, False, True),
    ("lerp", M, C, 0.25),
    ("where", X > 0, X, normal(6)),
    ("where", B, B, ~B),
    ("where", B, 1, 0.5),
    ("masked_fill", X, normal(6) > 0, 2.5),
]
ACTIVATIONS = [
    *each("relu relu6 selu silu mish hardswish hardsigmoid gelu log_sigmoid rrelu", M * 5),
    ("gelu", M * 3, "tanh"),
    *each("hardtanh threshold softplus", M, 0.5, 0.7),
    *each("leaky_relu celu hardshrink softshrink", M, 0.3),
    ("elu", M, 0.5, 2, 3),
    ("prelu", normal(2, 4, 4), C),
    *each("glu softmax log_softmax", X, 1),
    *each("dropout feature_dropout alpha_dropout", X, 0.5, False),
]
REDUCTIONS = [
    *each("sum prod", N, 1, True, None),
    ("sum", B, 7),
    ("mean", X, (0, -1), False, None),
    *each("logsumexp amax amin frobenius_norm", X, (1, 2), True),
    *each("any all argmax argmin max min median", ODD, 1, False),
    *each("max min argmax any mean", M),
    ("max", N, M),
    ("var_mean", X, (1, 3), False, True),
    ("std", M, True),
    *(("norm", M, p, (1,), True) for p in (0, 1, 2, 3, np.inf)),
    ("linalg_vector_norm", M, 1.5, None, False, None),
    ("linalg_norm", M, "fro", None, False, None),
    ("cosine_similarity", M, C, 1, 1e-8),
    ("pairwise_distance", M, UNIT, 1.0, 1e-6, True),
    ("cdist", M, UNIT, 2.0, None),
    ("aminmax", M, 1, True),
    ("count_nonzero", N, (0,)),
    *each("nansum nanmean", ODD, (0,), False, None),
    ("bincount", PICKS.ravel(), None, 6),
    ("_unique2", N, True, True, True),
    ("topk", M, 2, 0, False, True),
    *each("sort argsort", M, 1, True),
    ("kthvalue", M, 2, 1, False),
    ("cumsum", X > 0, 1),
    ("cumprod", X, -1),
    ("cummax", X.round(), 3),
    ("cummin", np.float32([2, 1, 1, np.nan, 0]), 0),
]
CREATION = [
    ("size", X, -1),
    *each("_shape_as_tensor numel contiguous detach zero", X),
    ("item", np.float32([2])),
    *each("type_as", ROWS, X),
    ("to", M, 4, False, False, None),
    ("to", M, "cpu", 7, False, False, None),
    ("to", N, M, False, False, None),
    ("copy", M, D, False),
    ("fill", M, 3),
    *each(
        "_cast_Byte _cast_Char _cast_Short _cast_Int _cast_Long _cast_Half _cast_Float _cast_Double", UNIT * 9
    ),
    *each("zeros ones", (2, 3), *FLOAT64),
    *each("zeros_like ones_like", N, *USUAL, None),
    *each("new_zeros new_ones", N, (2,), *USUAL),
    ("empty", (0, 3), *USUAL, None),
    ("empty_like", N[:0], *USUAL, None),
    ("new_empty", N, (0,), *USUAL),
    ("full", (2,), 1.5, *USUAL),
    ("full_like", M, 2, *FLOAT64, None),
    ("new_full", N, (3,), 2, *USUAL),
    ("scalar_tensor", 2, *USUAL),
    ("arange", 5, *USUAL),
    ("arange", 2, 5, *FLOAT64),
    ("arange", 1, 2, 0.1, *USUAL),
    ("_dim_arange", X, 2),
    ("linspace", -1, 1, 5, *USUAL),
    ("eye", 3, *USUAL),
    ("eye", 2, 3, *FLOAT64),
    ("searchsorted", np.sort(N), N[:, :2].copy(), False, False, "right", None),
    *each("rand randn", (0, 2), *USUAL),
    *each("rand_like randn_like", M[:0], *USUAL, None),
    ("one_hot", PICKS, -1),
    ("bucketize", N, np.array([-3, 2, 6])),
]
SHAPES = [
    *each("fliplr flipud ravel", X),
    *(("tensor_split", X, parts, 2) for parts in (3, (1, 4))),
    *each("view reshape", X, (8, -1)),
    ("view_as", M, normal(2, 6)),
    ("flatten", X, 1, -2),
    ("unflatten", X, 1, (2, -1)),
    ("squeeze", V, 1),
    ("squeeze", V),
    ("unsqueeze", M, -1),
    ("permute", X, (3, 0, 2, 1)),
    ("transpose", X, 1, -1),
    *each("t mT", M),
    ("movedim", X, (0, 1), (2, 0)),
    ("expand", normal(3, 1), (2, -1, 4), False),
    ("expand_as", normal(6), X),
    ("broadcast_tensors", [normal(3, 1), C]),
    ("meshgrid", [C, normal(3)], "xy"),
    ("repeat", M, (2, 1, 2)),
    ("repeat_interleave", M, 2, 1, None),
    ("repeat_interleave", M, np.array([2, 0, 1]), 0, None),
    ("cat", [M, N, normal(0)], 1),
    *each("hstack vstack", [C, D]),
    ("diff", M, 2, 0, None, UNIT),
    ("stack", [X, X], 1),
    *each("split chunk", X, 3, 2),
    ("split_with_sizes", X, (1, 3), 1),
    ("unbind", M, 0),
    ("slice", X, 3, -5, None, 2),
    ("narrow", X, 3, -2, 2),
    ("flip", X, (0, -1)),
    ("rot90", X, 3, (1, 2)),
    ("roll", X, (7, -1), (2, 3)),
    ("roll", X, (3,)),
    ("pad", X, (1, 2, 3, 0), "circular", None),
    ("constant_pad_nd", X, (1, -2, 0, 1), 0.5),
    *each("reflection_pad2d replication_pad2d", X, (1, 2, 3, 0)),
]
INDEXING = [
    ("select", X, 1, -1),
    ("index_select", X, 3, COLUMNS),
    ("gather", M, 1, PICKS, False),
    ("take_along_dim", M, PICKS[:1], 1),
    *(("scatter_reduce", M, 1, PICKS // 2, UNIT, how, how == "prod") for how in ("mean", "prod")),
    ("take", M, ROWS),
    ("masked_select", M, C > 0),
    ("masked_scatter", M, B, X),
    *each("nonzero nonzero_numpy", N),
    ("scatter", M, 1, PICKS, 2.5),
    ("scatter_add", M, 1, PICKS // 2, UNIT),
    ("index_add", M, 1, np.array([3, 3]), normal(3, 2), 2),
    ("index_copy", M, 1, COLUMNS, normal(3, 2)),
    ("index_fill", M, 0, np.array([-1]), 4),
    ("index", X, [ROWS, COLUMNS]),
    ("index", X, [None, ROWS, COLUMNS]),
    ("index", X, [None, ROWS, None, COLUMNS]),
    ("index", X, [normal(2, 4) > 0]),
    ("index_put", X, [ROWS, COLUMNS], normal(6), True),
    ("index_put", X, [None, COLUMNS], normal(5, 1), False),
    ("embedding", M, PICKS // 2, 0, False, False),
    *(("embedding_bag", *BAGS, False, mode, False) for mode in range(3)),
    ("embedding_bag", *BAGS[:2], np.array([0, 2, 5]), False, 0, False, normal(5), True, 2),
]
TOKENS, ATTENTION = normal(2, 3, 4), [normal(12, 4), normal(12), normal(4, 4), C]
LINEAR = [
    ("matmul", X, normal(6)),
    ("bmm", S, S),
    ("addmm", normal(3), M, M.T.copy(), 2, 0.5),
    ("linear", X, normal(3, 6), normal(3)),
    ("linear", M, normal(2, 4), None),
    ("bilinear", M, normal(3, 2), normal(5, 4, 2), normal(5)),
    ("outer", C, D),
    ("einsum", "ij, kj -> ik", [M, UNIT]),
    ("tensordot", X, normal(6, 3, 4), (1, 3), (2, 0)),
    ("cross", M, UNIT, None),
    *each("inverse det", S),
    ("linalg_solve", S, normal(2, 3), True),
    ("pinverse", M, 1e-6),
    ("cholesky", M @ M.T, True),
    ("_native_multi_head_attention", *[TOKENS] * 3, 4, 2, *ATTENTION, np.eye(2, 3) > 0, True, True, 1),
    *(
        (
            "_transformer_encoder_layer_fwd",
            TOKENS,
            4,
            2,
            *ATTENTION,
            first,
            first,
            1e-5,
            C,
            -C,
            -C,
            C,
            M,
            C[:3],
            M.T.copy(),
            C,
            None,
            None,
        )
        for first in (False, True)
    ),
    ("triu", X, 1),
    ("tril", X > 0, -1),
    ("diagonal", X, 1, 3, 1),
    *each("diag diag_embed", C, -1),
    ("trace", M),
    ("scaled_dot_product_attention", X, X[:, :2].copy(), X[:, 2:].copy(), None, 0.0, True, 0.3, True),
    ("scaled_dot_product_attention", X, X, X, np.tril(normal(5, 5), -1) != 0, 0.0, False),
]
LAYERS = [
    ("layer_norm", X, (5, 6), normal(5, 6), None, 1e-3, True),
    ("rms_norm", X, (6,), normal(6), None),
    ("group_norm", X, 2, C, C, 1e-5, True),
    ("instance_norm", X, C, None, None, None, True, 0.1, 1e-5, False),
    ("instance_norm", X, None, C, C, C * C, False, 0.1, 1e-2, False),
    ("batch_norm", X, C, None, C, C * C, False, 0.1, 1e-2, True),
    ("batch_norm", M, None, C, None, None, True, 0.1, 1e-2, True),
    ("_weight_norm", X, normal(2, 1, 1, 1), 0),
    ("convolution", X, normal(4, 3, 2, 3), normal(6), (2, 1), (1, 0), (1, 2), True, (1, 0), 2),
    ("conv2d", X[0], normal(3, 4, 2, 3), None, (1,), "same", (1, 2), 1),
    ("conv_transpose1d", LINE, normal(4, 2, 3), None, (2,), (1,), (1,), 1, (1,)),
    ("conv_tbc", normal(5, 2, 3), normal(2, 3, 4), C, 1),
    ("max_pool1d", LINE, (2,), (), (1,), (1,), True),
    ("max_pool2d_with_indices", X, (3, 2), (2,), (1, 0), (1,), True),
    ("max_pool3d_with_indices", V, (2,), (1, 2, 2), (1,), (1, 2, 2), True),
    ("max_unpool2d", normal(1, 3, 1, 2), PICKS.reshape(1, 3, 1, 2), (2, 3)),
    ("max_unpool3d", normal(1, 3, 1, 1, 2), PICKS.reshape(1, 3, 1, 1, 2), (1, 2, 3), (1, 1, 1), (0, 0, 0)),
    ("avg_pool1d", LINE, (3,), (2,), (1,), False, False),
    ("avg_pool2d", X, (3,), (2,), (1,), True, True, None),
    ("avg_pool3d", V, (2,), (), (1,), True, True, 3),
    *each("adaptive_avg_pool1d adaptive_max_pool1d", LINE, (3,)),
    *each("adaptive_avg_pool2d adaptive_max_pool2d", X, (2, 4)),
    *each("adaptive_avg_pool3d adaptive_max_pool3d", V, (2, 1, 3)),
    ("unfold", X, 2, 3, 2),
    ("im2col", X, (2, 3), (2, 1), (1, 0), (1, 2)),
    ("col2im", normal(2, 12, 10), (5, 6), (2, 3), (2, 1), (1, 0), (1, 2)),
]
IMAGES = [
    *(("grid_sampler", X, GRID, mode, padding, padding == 1) for mode in range(3) for padding in range(3)),
    *(
        ("grid_sampler", V, normal(1, 2, 3, 4, 3), *modes)
        for modes in [(0, 0, False), (1, 1, False), (0, 2, True), (0, 2, False)]
    ),
    ("affine_grid_generator", normal(2, 2, 3), (2, 1, 4, 5), False),
    ("affine_grid_generator", normal(2, 3, 4), (2, 1, 2, 4, 5), True),
    *each("upsample_nearest2d _upsample_nearest_exact2d", X, (7, 4)),
    ("upsample_nearest2d", X, (7, 10), 1.5, 1.7),
    ("upsample_bilinear2d", X, (7, 9), True),
    ("upsample_bilinear2d", X, None, False, (2.0, 1.5)),
    ("upsample_bicubic2d", X, (7, 9), False),
    *each("_upsample_bilinear2d_aa _upsample_bicubic2d_aa", X, (2, 9), False),
    ("_upsample_bilinear2d_aa", X, (3, 2), True),
    ("_upsample_bicubic2d_aa", X, None, False, (0.5, 0.7)),
    ("pixel_shuffle", X, 2),
    ("pixel_unshuffle", normal(1, 2, 4, 6), 2),
    ("channel_shuffle", X, 2),
]
STEPS, STATE, SIZES = normal(5, 2, 4), normal(1, 2, 3), np.array([2, 2, 1])
RECURRENT = [
    ("_pack_padded_sequence", STEPS, np.array([4, 2]), False),
    ("_pad_packed_sequence", normal(5, 4), SIZES, True, 9.0, 4),
    ("lstm", STEPS, [normal(4, 5, 3)] * 2, weights(4, 2, 2), True, 2, 0.0, False, True, True),
    ("gru", normal(5, 4), SIZES, normal(2, 2, 3), weights(3, 1, 2), True, 1, 0.0, False, True),
    ("rnn_tanh", STEPS, STATE, weights(1)[:2], False, 1, 0.0, False, False, False),
    ("rnn_relu", STEPS, STATE, weights(1), True, 1, 0.0, False, False, False),
    ("lstm_cell", STEPS[0], [STATE[0], -STATE[0]], *weights(4)),
    ("gru_cell", STEPS[0], STATE[0], *weights(3)),
    *each("rnn_tanh_cell rnn_relu_cell", STEPS[0], STATE[0], *weights(1)),
]
QUANTIZERS = [
    ("fake_quantize_per_tensor_affine", M, 0.1, 3, 0, 15),
    ("fake_quantize_per_channel_affine", M, UNIT[0] / 9, D.astype(np.int32), 1, -8, 7),
    ("_fake_quantize_learnable_per_tensor_affine", M, UNIT[0, :1] / 9, np.float32([2.7]), 0, 15, 1.0),
    ("_fake_quantize_learnable_per_channel_affine", M, UNIT[0] / 9, C * 2, 1, -8, 7, 1.0),
]
LOSSES = [
    *each("l1_loss mse_loss", M, UNIT, 1),
    ("l1_loss", M[:0], M[:0], 1),
    ("mean", M[:0], (0,), False),
    *each("smooth_l1_loss huber_loss", M, UNIT, 0, 0.7),
    *(("kl_div", M, UNIT * B, 2, log_target) for log_target in (False, True)),
    ("binary_cross_entropy", UNIT * B, UNIT[::-1].copy(), np.abs(M), 1),
    ("binary_cross_entropy_with_logits", M * 9, UNIT, None, np.abs(C), 0),
]
MATRICES = [
    *each("slogdet logdet linalg_eigvalsh", S),
    ("linalg_svdvals", M),
    ("linalg_qr", M.T.copy(), "complete"),
    ("qr", M, True),
    ("linalg_solve_triangular", S, M, True, True, False),
    ("linalg_solve_triangular", S, M.T.copy(), False, False, True),
    *(("matrix_power", S, n) for n in (5, 0, -2)),
    ("matrix_power", np.float32([[np.inf, 1], [1, 1]]), 2),
    ("kron", S, M),
    ("kron", N, M),
]
FOURIER = [
    *each("fft_fft fft_ifft fft_rfft fft_irfft", X, 7, 1, "forward"),
    *each("fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2", X, (3, 8), (-2, -1), "ortho"),
    *each("fft_fftn fft_ifftn fft_rfftn fft_irfftn", LINE, None, None, None),
    *each("fft_fftshift fft_ifftshift", LINE, (1, 2)),
    ("stft", normal(2, 30), 8, 3, 5, normal(5), True, None, True),
    ("stft", normal(30), 8, None, None, None, False, False, False),
    ("hann_window", 6, *USUAL),
    *each("hamming_window blackman_window", 5, False, *FLOAT64),
]

CALLS = [*ELEMENTWISE, *ACTIVATIONS, *REDUCTIONS, *CREATION, *SHAPES, *INDEXING, *LINEAR, *LAYERS]
CALLS += [*IMAGES, *RECURRENT, *QUANTIZERS, *LOSSES, *MATRICES, *FOURIER]

# ruff: noqa: E501, F401
from pathlib import Path

import numpy as np
import paddle.fluid as fluid
from paddle.fluid.core import AnalysisConfig, PaddleBuf, PaddleDType, PaddleTensor, create_paddle_predictor

PROGRAMS = Path(__file__).resolve().parents[2] / "paddle" / "programs"
WORDS = np.int64([[4], [2], [1], [0], [3]])
IMAGE = np.random.RandomState(0).randn(2, 1, 2, 6).astype("float32")


def fresh():
    return {"cpu": fluid.CPUPlace(), "executor": fluid.Executor(fluid.CPUPlace())}


def load(name, executor, **names):
    return fluid.io.load_inference_model(str(PROGRAMS / name), executor, **names)


def sentiment(**switches):
    config = AnalysisConfig(str(PROGRAMS / "sentiment_1"))
    config.disable_glog_info()
    config.switch_ir_optim(False)
    for name, value in switches.items():
        getattr(config, name)(value)
    return create_paddle_predictor(config)


def crnn():
    config = AnalysisConfig(str(PROGRAMS / "crnn_1" / "__model__"), str(PROGRAMS / "crnn_1" / "__params__"))
    config.switch_ir_optim(False)
    return create_paddle_predictor(config)


def whole(tensor):
    return np.array(tensor), tensor.lod(), tensor.recursive_sequence_lengths(), tensor.shape()


CASES = """
whole(fluid.create_lod_tensor(WORDS, [[2, 3]], cpu)), whole(fluid.create_lod_tensor([[1, 2], [3]], [[2, 1]], cpu)), whole(fluid.create_lod_tensor(WORDS, [[1, 2], [2, 1, 2]], cpu))
fluid.create_lod_tensor(WORDS, [[2, 2]], cpu)  # refused
program, feeds, fetches = load("sentiment_1", executor); feeds, [each.name for each in fetches], executor.run(program, feed={feeds[0]: fluid.create_lod_tensor(WORDS, [[2, 3]], cpu)}, fetch_list=fetches)
program, feeds, fetches = load("sentiment_1", executor); words = fluid.LoDTensor(); words.set(WORDS, cpu); words.set_lod([[0, 1, 5]]); executor.run(program, {"words": words}, fetches)
program, feeds, fetches = load("sentiment_1", executor); executor.run(program, {"words": WORDS}, fetches)  # refused
program, feeds, fetches = load("sentiment_1", executor); feeder = fluid.DataFeeder(feeds, cpu, program); executor.run(fluid.CompiledProgram(program), feeder.feed([[[1, 2]], [[3]]]), fetches)
program, feeds, fetches = load("crnn_1", executor, params_filename="__params__"); [whole(each) for each in executor.run(program, {"image": IMAGE}, fetches, return_numpy=False)]
program, feeds, fetches = load("beam_search_1", executor, params_filename="__params__"); [whole(each) for each in executor.run(program, {"boot": IMAGE[:, 0, 0, :3]}, fetches, return_numpy=False)]
load("absent", executor)  # refused
words = PaddleTensor(WORDS); words.lod = [[0, 2, 5]]; [result] = sentiment().run([words]); result.as_ndarray(), result.shape, result.data.float_data(), result.name, result.lod, result.dtype == PaddleDType.FLOAT32
image = PaddleTensor(); image.shape = IMAGE.shape; image.dtype = PaddleDType.FLOAT32; image.data = PaddleBuf(IMAGE.flatten().tolist()); [(each.as_ndarray(), each.lod) for each in crnn().run([image])]
p = sentiment(switch_use_feed_fetch_ops=False); words = p.get_input_tensor("words"); words.copy_from_cpu(WORDS); words.set_lod([[0, 4, 5]]); p.zero_copy_run(); p.get_output_tensor(p.get_output_names()[0]).copy_to_cpu()
"""

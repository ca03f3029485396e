"""Runs one operator in the real Paddle, past its Python wrappers."""

import paddle

from differential import protocol
from differential.paddle import worker_program_desc


def run(op, *arguments, **options):
    if op.startswith("paddle::"):
        from differential.paddle import worker_pir

        return worker_pir.run(op, *arguments, **options)
    if not paddle.__version__.startswith("3"):
        return worker_program_desc.run(op, *arguments, **options)
    with paddle.pir_utils.OldIrGuard():
        paddle.enable_static()
        try:
            return worker_program_desc.run(op, *arguments, **options)
        finally:
            paddle.disable_static()


if __name__ == "__main__":
    protocol.serve(run)

"""Runs one operator in the real Paddle, past its Python wrappers."""

import paddle

from differential import protocol

if __name__ == "__main__":
    if paddle.__version__.startswith("3"):
        from differential.paddle.worker_pir import run
    else:
        from differential.paddle.worker_program_desc import run
    protocol.serve(run)

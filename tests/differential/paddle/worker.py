"""Runs one operator in the real Paddle, past its Python wrappers."""

import paddle

from differential import protocol
from differential.paddle import worker_program_desc


def run_program_desc(*arguments, **options):
    if not paddle.__version__.startswith("3"):
        return worker_program_desc.run(*arguments, **options)
    with paddle.pir_utils.OldIrGuard():
        paddle.enable_static()
        try:
            return worker_program_desc.run(*arguments, **options)
        finally:
            paddle.disable_static()


def run(op, *arguments, translated_from=None, **options):
    if translated_from:
        source = [translated_from[key] for key in ("op", "inputs", "attributes", "wanted")]
        return run_program_desc(*source, becomes=op.partition("::")[2], **translated_from["options"])
    if op.startswith("paddle::"):
        from differential.paddle import worker_pir

        return worker_pir.run(op, *arguments, **options)
    return run_program_desc(op, *arguments, **options)


if __name__ == "__main__":
    protocol.serve(run)

"""Finds out what TensorFlow's image decoders say of an image. They write that to stderr from C, and name no file."""

import contextlib
import functools
import os
import re

import tensorflow as tf

from eagerdbg._python import native_stderr
from eagerdbg._tf.ops import pause

#: libjpeg's warnings, and the prefixes of libpng's.
DECODER_WARNING = re.compile(
    rb"(Corrupt JPEG data|Premature end of JPEG|Invalid SOS|Warning: unknown JFIF|Unknown Adobe color"
    rb"|Inconsistent progression|PNG warning|libpng warning).*"
)


def _decode(content: bytes) -> None:
    with pause.paused(), contextlib.suppress(tf.errors.OpError):
        if content.startswith(b"\xff\xd8"):
            # At an eighth of the size all of the file is still read, and little is computed.
            tf.raw_ops.DecodeJpeg(contents=content, ratio=8, try_recover_truncated=True, acceptable_fraction=0.0)
        elif content.startswith(b"\x89PNG"):
            tf.raw_ops.DecodePng(contents=content)


def _heard(content: bytes) -> str | None:
    text = None
    for line in native_stderr.written_by(functools.partial(_decode, content)):
        if found := DECODER_WARNING.search(line):
            text = text or found[0].decode(errors="backslashreplace")
        else:
            os.write(2, line)
    return text


def warning_about(content: bytes) -> str | None:
    """Decodes it aside. A warning has to come twice, as another thread may be decoding too."""
    try:
        return _heard(content) and _heard(content)
    except OSError:  # The program has closed its stderr, so there are no warnings.
        return None

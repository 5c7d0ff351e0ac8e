"""Times cuDNN, through PyTorch, on the shapes of conv2d.cc: NCHW, no TF32, with an empty L2 cache."""

from functools import partial

import torch
from triton.testing import do_bench

# type, batch, channels, filters, size, kernel, stride
CASES = [
    (torch.float32, 4, 64, 64, 128, 8, 1),
    (torch.float32, 4, 64, 64, 128, 16, 1),
    (torch.float32, 2, 128, 128, 256, 16, 1),
    (torch.float32, 1, 128, 128, 256, 32, 1),
    (torch.bfloat16, 1, 3, 768, 512, 16, 16),
    (torch.bfloat16, 17, 3, 768, 512, 16, 16),
    (torch.bfloat16, 1, 3, 1152, 896, 14, 14),
]


def main() -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    for dtype, batch, channels, filters, size, kernel, stride in CASES:
        images = torch.randn(batch, channels, size, size, device="cuda", dtype=dtype)
        weights = torch.randn(filters, channels, kernel, kernel, device="cuda", dtype=dtype)
        milliseconds = do_bench(partial(torch.conv2d, images, weights, stride=stride), return_mode="median")
        print(f"{dtype} batch {batch} size {size} kernel {kernel} channels {channels}: cuDNN {milliseconds:.4f} ms")


if __name__ == "__main__":
    main()

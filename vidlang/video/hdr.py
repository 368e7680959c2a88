"""Tone mapping from HDR (PQ and HLG, as ITU-R BT.2100 defines them) to the SDR pictures that models were trained on."""

import functools

import av
import numpy as np

_PQ, _HLG, _BT2020 = 16, 18, 9  # code points of ITU-T H.273
_WHITE_NITS = 203  # HDR's reference white
_PEAK_NITS = 1000
_KNEE = 0.5  # light up to this share of white is kept; the rest, up to the peak, is compressed

_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (_PQ, _HLG)


def to_sdr(signal: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """uint8 RGB from the uint16 RGB signal [H, W, 3] of an HDR frame."""
    light = _light(frame.color_trc)[signal]
    if frame.color_trc == _HLG:
        light *= (light @ _BT2020_LUMINANCE)[..., None] ** 0.2  # the system gamma of a 1,000-nit display, 1.2
    light *= _PEAK_NITS / _WHITE_NITS
    if frame.color_primaries == _BT2020:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    # Extended Reinhard above the knee, on the brightest channel so that hues stay.
    brightest = np.maximum(functools.reduce(np.maximum, np.moveaxis(light, -1, 0)), _KNEE)
    excess, peak = (brightest - _KNEE) / (1 - _KNEE), (_PEAK_NITS / _WHITE_NITS - _KNEE) / (1 - _KNEE)
    compressed = _KNEE + (1 - _KNEE) * np.minimum(excess * (1 + excess / peak**2) / (1 + excess), 1)
    light *= (compressed / brightest)[..., None]
    return (255 * np.minimum(light, 1) ** (1 / 2.4) + 0.5).astype(np.uint8)


@functools.cache
def _light(transfer: int) -> np.ndarray:
    """Linear light for each 16-bit signal value; 1 is the peak."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        return (nits / _PEAK_NITS).astype(np.float32)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)

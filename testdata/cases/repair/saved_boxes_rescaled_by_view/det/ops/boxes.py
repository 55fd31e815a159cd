def to_pixels(boxes, size):
    h, w = size
    boxes[:, 0::2] *= w  # culprit
    boxes[:, 1::2] *= h  # culprit
    return boxes

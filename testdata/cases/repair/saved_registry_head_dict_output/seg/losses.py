def criterion(outputs, target):
    pred = outputs["mask"]
    pred[target < 0.2] = 0  # culprit
    return (pred - target).abs().mean() + outputs["feat"].mean()

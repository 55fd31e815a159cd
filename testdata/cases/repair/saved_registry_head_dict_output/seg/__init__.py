from .models import build_model
from .losses import criterion

from .sampling import suppress as ban_tokens

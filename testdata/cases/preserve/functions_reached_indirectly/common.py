from ops import *

from parts import Lifted, Shifting


class Net(Shifting, Lifted):
    pass

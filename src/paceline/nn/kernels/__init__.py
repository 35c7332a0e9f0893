"""Operations that torch does slowly on a CPU. Each lies beside its plain twin."""

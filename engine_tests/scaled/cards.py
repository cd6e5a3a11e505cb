"""The memory that the two models of H100 report."""

MIB_OF_80_GB, MIB_OF_94_GB = 81_559, 95_830

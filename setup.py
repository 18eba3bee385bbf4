"""Only the list of packages: pyproject.toml cannot both search for them and add conf/."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["gpusep", "gpusep.*"]), "gpusep.conf"])

"""PyInstaller follows only imports, so this tells it of the Lua."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("redlock_py", includes=["**/*.lua"])

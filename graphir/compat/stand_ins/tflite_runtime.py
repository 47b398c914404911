from graphir.compat import install

install()

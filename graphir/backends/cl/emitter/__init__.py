"""A typed emitter of OpenCL C, in which a kernel's generator reads like the kernel.

Python's own loops unroll, and `Code.loop` is a loop in the kernel. Any size may be open: it then
becomes an argument, so that one build serves all its values.
"""

from graphir.backends.cl.emitter.code import Code as Code
from graphir.backends.cl.emitter.tensors import Fetched as Fetched
from graphir.backends.cl.emitter.tensors import TensorArgument as TensorArgument
from graphir.backends.cl.emitter.tensors import dividing as dividing
from graphir.backends.cl.emitter.tensors import vector_width as vector_width
from graphir.backends.cl.emitter.terms import Index as Index
from graphir.backends.cl.emitter.terms import Pointer as Pointer
from graphir.backends.cl.emitter.terms import Term as Term
from graphir.backends.cl.emitter.terms import Test as Test
from graphir.backends.cl.emitter.terms import Variable as Variable
from graphir.backends.cl.emitter.terms import all_of as all_of

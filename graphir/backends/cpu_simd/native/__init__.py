"""Writing LLVM IR, turning it into machine code, and running that on threads."""

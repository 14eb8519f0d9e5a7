"""Has the interpreter compute what the compiler and a GPU would."""

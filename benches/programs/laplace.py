"""Solves Laplace's equation on a grid that is small enough for communication to matter, and prints the times."""

import time

from petsc4py import PETSc  # type: ignore[import-not-found]

EDGE = 64

matrix = PETSc.Mat().createAIJ([EDGE**2, EDGE**2], nnz=5)
for row in range(*matrix.getOwnershipRange()):
    matrix[row, row] = 4
    for step in (1, EDGE):
        place = row // step % EDGE
        for direction in (-1, 1):
            if 0 <= place + direction < EDGE:
                matrix[row, row + direction * step] = -1
matrix.assemble()
x, b = matrix.createVecs()
x.set(1)
matrix.mult(x, b)

for preconditioner, solves in (("jacobi", 200), ("gamg", 30), ("hypre", 60)):
    PETSc.COMM_WORLD.barrier()
    start = time.perf_counter()
    for _ in range(solves):
        solver = PETSc.KSP().create()
        solver.setOperators(matrix)
        solver.setType("cg")
        solver.setTolerances(rtol=1e-10)
        solver.getPC().setType(preconditioner)
        solver.solve(b, x)
        solver.destroy()
    PETSc.Sys.Print(f"petsc-{preconditioner} {time.perf_counter() - start}")
    x.shift(-1)
    assert x.norm() < 1e-5, preconditioner

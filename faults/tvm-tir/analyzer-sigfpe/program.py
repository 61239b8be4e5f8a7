# schedule: {"do": "fuse", "block": "P", "nth": 0, "loop": 0, "number": 2}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(A: T.Buffer((3,), 'int32'), P: T.Buffer((6, 3), 'int32')):
    T.func_attr({'tirx.noalias': True})
    for i in range(6):
        for j in range(3):
            with T.sblock('P'):
                vi = T.axis.spatial(6, i)
                vj = T.axis.spatial(3, j)
                P[vi, vj] = A[vi * (vj % 2) % 2]

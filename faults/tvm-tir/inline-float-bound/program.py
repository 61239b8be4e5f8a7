# schedule: {"do": "compute_inline", "block": "P", "nth": 0, "loop": 3, "number": 8}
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
def main(A: T.Buffer((1,), 'int32'), Y: T.Buffer((1,), 'int32')):
    T.func_attr({'tirx.noalias': True})
    P = T.sblock_alloc_buffer((2,), 'float64')
    for i in range(2):
        with T.sblock('P'):
            vi = T.axis.spatial(2, i)
            P[vi] = T.Cast('float64', vi) * T.Cast('float64', A[0])
    for i in range(1):
        for j in range(2):
            with T.sblock('Y'):
                vi = T.axis.spatial(1, i)
                vj = T.axis.reduce(2, j)
                with T.init():
                    Y[vi] = T.int32(2147483647)
                Y[vi] = T.min(Y[vi], T.Cast('int32', P[vj]) % A[0])

# schedule: {"do": "cache_read", "block": "P", "nth": 1, "loop": 3, "number": 8}
# schedule: {"do": "reverse_compute_at", "block": "P", "nth": 0, "loop": 3, "number": 5}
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
def main(A: T.Buffer((2,), 'float32'), P: T.Buffer((2, 2), 'uint32')):
    T.func_attr({'tirx.noalias': True})
    for i in range(2):
        for j in range(2):
            with T.sblock('P'):
                vi = T.axis.spatial(2, i)
                vj = T.axis.spatial(2, j)
                P[vi, vj] = T.Cast('uint32', A[vi // T.max(vj, T.int32(1))])

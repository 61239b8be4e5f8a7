# schedule: {"do": "split", "block": "Y", "nth": 0, "loop": 1, "number": 5}
# schedule: {"do": "rfactor", "block": "Y", "nth": 0, "loop": -1, "number": 2}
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
def main(Y: T.Buffer((2, 2), 'int32')):
    T.func_attr({'tirx.noalias': True})
    for i in range(2):
        for j in range(2):
            for k in range(2):
                with T.sblock('Y'):
                    vi = T.axis.spatial(2, i)
                    vj = T.axis.spatial(2, j)
                    vk = T.axis.reduce(2, k)
                    with T.init():
                        Y[vi, vj] = T.int32(-2147483648)
                    Y[vi, vj] = T.max(Y[vi, vj], T.int32(0))
